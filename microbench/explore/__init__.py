"""Tools for your own code: `bench`, `ptx`, `sass`, the cell magics, and a browser of stored runs."""
