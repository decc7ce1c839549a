"""Files in and out, and tagging schemes. Nothing here needs torch."""
