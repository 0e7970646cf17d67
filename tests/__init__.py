import os

os.environ["OMP_NUM_THREADS"] = "1"  # before torch is imported: the models are tiny, and tests run side by side
