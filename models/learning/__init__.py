"""What training needs beside a head: splits, the binner, losses, metrics and a baseline."""
