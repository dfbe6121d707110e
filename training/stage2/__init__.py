"""Stage 2: learns the enrolled classes from their shots, on a copy of the top."""
