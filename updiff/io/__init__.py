"""Files: photographs, masks, vector layers, rasters, data sets and model folders."""
