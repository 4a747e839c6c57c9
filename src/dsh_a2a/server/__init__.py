"""The public listener. A binding decodes, calls the engine and encodes; it holds no policy."""
