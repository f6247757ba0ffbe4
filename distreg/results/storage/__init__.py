"""A fit as one netCDF file that holds numbers and text, and no code."""

from distreg.results.storage.netcdf import FORMAT_VERSION, FileFormatError
from distreg.results.storage.saving import load, restored_state, save

__all__ = ["FORMAT_VERSION", "FileFormatError", "load", "restored_state", "save"]
