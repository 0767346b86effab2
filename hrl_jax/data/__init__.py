"""From a source on disk to decoded images, splits and batches."""
