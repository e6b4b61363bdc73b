"""Loading datasets and partitioning them into shards. No code in a data file is ever run."""
