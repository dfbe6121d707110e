"""Settings, command line, HTTP API, storage, jobs and live serving."""
