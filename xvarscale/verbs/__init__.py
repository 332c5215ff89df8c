"""What users ask for, a file each, and the steps that those share."""
