"""How good a version is on the test photos: measuring it, capping its errors, comparing it and reporting on it."""
