"""Weight files: fetching, reading and porting them."""
