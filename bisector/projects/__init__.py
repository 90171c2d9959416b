"""What is particular to one package."""
