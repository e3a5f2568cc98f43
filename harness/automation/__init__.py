"""Work that starts without a person, and tools that run on other machines."""
