"""What the tasks that turn a picture into a picture share."""
