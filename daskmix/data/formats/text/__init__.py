"""CSV and TSV files, as programs and spreadsheets save them."""
