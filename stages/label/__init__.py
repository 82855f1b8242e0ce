"""`label`: candidate views and their labels."""
