"""JSON-RPC, HTTP+JSON, cards and file downloads."""
