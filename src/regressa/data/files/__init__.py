"""Tables in files: CSV and its relatives, Parquet and xlsx.

Importing this package does not import Polars; the first read or write does.
"""

from regressa.data.files.file import File
from regressa.data.files.paths import file_paths
from regressa.data.files.reading import column_names, shelve_columns, shelve_whole
from regressa.data.files.writing import csv_text, write_chunks, write_table

__all__ = [
    "File",
    "column_names",
    "csv_text",
    "file_paths",
    "shelve_columns",
    "shelve_whole",
    "write_chunks",
    "write_table",
]
