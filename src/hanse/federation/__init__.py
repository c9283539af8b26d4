"""The protocol: what the coordinator asks and how a site answers. No socket, file or clock."""
