"""Take a cell's stages from preflight to their closed attempts."""
