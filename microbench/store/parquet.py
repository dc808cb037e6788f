"""A table of samples as a small Parquet file, which pandas reads alone and with the same types."""

import io
import json
from pathlib import Path

import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]
from pyarrow import parquet

_DICTIONARY, _PLAIN = "RLE_DICTIONARY", "PLAIN"
_SUITED = {"double": "BYTE_STREAM_SPLIT", "int32": "DELTA_BINARY_PACKED", "int64": "DELTA_BINARY_PACKED"}
_INFERRED = {"bool", "int32", "int64", "float64", "str"}  # what pandas makes of a column without being told


def pack(samples: pd.DataFrame) -> bytes:
    table = pa.Table.from_pandas(samples, preserve_index=False)
    # pandas' description and Arrow's copy of it outweigh the values of a short table, so only the needed part stays.
    described = [column for column in table.schema.pandas_metadata["columns"] if column["numpy_type"] not in _INFERRED]
    return _written(table, _smallest_encodings(table), {"index_columns": [], "columns": described})


def opened_bytes(path: Path) -> int:
    """About the memory that reading it would take, from its footer."""
    layout = parquet.read_metadata(path)
    groups = [layout.row_group(at) for at in range(layout.num_row_groups)]
    return sum(max(group.total_byte_size, 8 * group.num_rows * group.num_columns) for group in groups)


def _smallest_encodings(table: pa.Table) -> dict[str, str]:
    """Found by trial, since it depends on how a column's values repeat."""
    trials = [
        dict.fromkeys(table.column_names, _PLAIN),
        dict.fromkeys(table.column_names, _DICTIONARY),
        {field.name: _SUITED.get(str(field.type), _PLAIN) for field in table.schema},
    ]
    sizes = [_column_bytes(_written(table, trial, None)) for trial in trials]
    return {
        name: min((size[at], trial[name]) for size, trial in zip(sizes, trials, strict=True))[1]
        for at, name in enumerate(table.column_names)
    }


def _column_bytes(content: bytes) -> list[int]:
    layout = parquet.read_metadata(io.BytesIO(content))
    groups = [layout.row_group(at) for at in range(layout.num_row_groups)]
    return [sum(group.column(at).total_compressed_size for group in groups) for at in range(layout.num_columns)]


def _written(table: pa.Table, encodings: dict[str, str], for_pandas: object) -> bytes:
    with parquet.ParquetWriter(
        file := io.BytesIO(),
        table.schema,
        compression="zstd",
        compression_level=12,
        write_statistics=False,
        store_schema=False,
        use_dictionary=[name for name, encoding in encodings.items() if encoding == _DICTIONARY],
        column_encoding={name: encoding for name, encoding in encodings.items() if encoding != _DICTIONARY},
    ) as writer:
        writer.write_table(table)
        if for_pandas:
            writer.add_key_value_metadata({"pandas": json.dumps(for_pandas, separators=(",", ":"))})
    return file.getvalue()
