"""From the chosen columns of a table to a source whose partitions load blocks of rows."""
