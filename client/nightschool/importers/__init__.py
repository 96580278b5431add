"""Finding images, with their labels and splits, in folders, zips, tables and other tools' exports."""
