"""One loader for each dataset format. `sgg.data.source.FORMATS` lists them."""
