"""Writers that take results box by box, one for each format."""
