"""The files of jobs, which each user keeps in a folder that only they can write."""
