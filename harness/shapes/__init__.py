"""What goes over the wire. The server and the client share these, so they import nothing heavy."""
