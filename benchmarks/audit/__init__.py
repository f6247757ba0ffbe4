"""The audit: default fits against fixed truths, on data as people have them."""
