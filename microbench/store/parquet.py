"""Writes a table of samples as a small Parquet file, which plain pandas reads back with the same types."""

import io
import json
from pathlib import Path

import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]
from pyarrow import parquet

_DICTIONARY, _PLAIN = "RLE_DICTIONARY", "PLAIN"
_ENCODING_FOR_TYPE = {"double": "BYTE_STREAM_SPLIT", "int32": "DELTA_BINARY_PACKED", "int64": "DELTA_BINARY_PACKED"}
_INFERRED_DTYPES = {"bool", "int32", "int64", "float64", "str"}  # pandas restores these without any metadata


def pack(samples: pd.DataFrame) -> bytes:
    table = pa.Table.from_pandas(samples, preserve_index=False)
    # In a short table, pandas' metadata and Arrow's schema are larger than the values, so only what is needed is kept.
    columns = table.schema.pandas_metadata["columns"]
    described = [column for column in columns if column["numpy_type"] not in _INFERRED_DTYPES]
    return _serialize(table, _smallest_encodings(table), {"index_columns": [], "columns": described})


def uncompressed_bytes(path: Path) -> int:
    """Estimate, from the file's footer, how much memory reading it would take."""
    footer = parquet.read_metadata(path)
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    return sum(max(group.total_byte_size, 8 * group.num_rows * group.num_columns) for group in groups)


def _smallest_encodings(table: pa.Table) -> dict[str, str]:
    """Return the smallest encoding for each column. It depends on how the values repeat, so each one is tried."""
    trials = [
        dict.fromkeys(table.column_names, _PLAIN),
        dict.fromkeys(table.column_names, _DICTIONARY),
        {field.name: _ENCODING_FOR_TYPE.get(str(field.type), _PLAIN) for field in table.schema},
    ]
    outcomes = [zip(_column_bytes(_serialize(table, trial, None)), trial.values(), strict=True) for trial in trials]
    smallest = map(min, *outcomes)  # the size and encoding for each column
    return {name: encoding for name, (_, encoding) in zip(table.column_names, smallest, strict=True)}


def _column_bytes(content: bytes) -> list[int]:
    footer = parquet.read_metadata(io.BytesIO(content))
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    return [sum(group.column(index).total_compressed_size for group in groups) for index in range(footer.num_columns)]


def _serialize(table: pa.Table, encodings: dict[str, str], pandas_metadata: object) -> bytes:
    file = io.BytesIO()
    with parquet.ParquetWriter(
        file,
        table.schema,
        compression="zstd",
        compression_level=12,
        write_statistics=False,
        store_schema=False,
        use_dictionary=[name for name, encoding in encodings.items() if encoding == _DICTIONARY],
        column_encoding={name: encoding for name, encoding in encodings.items() if encoding != _DICTIONARY},
    ) as writer:
        writer.write_table(table)
        if pandas_metadata:
            writer.add_key_value_metadata({"pandas": json.dumps(pandas_metadata, separators=(",", ":"))})
    return file.getvalue()
