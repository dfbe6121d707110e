"""What users change: projects, classes, shots, test photos, versions, jobs and keys."""
