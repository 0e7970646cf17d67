"""What an output folder holds, for people: listings, the papers' tables, and a page with plots. It reads only files."""
