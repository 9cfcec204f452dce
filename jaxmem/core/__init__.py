"""What every layer uses: options, provenance, column names, storage, hosts and errors."""
