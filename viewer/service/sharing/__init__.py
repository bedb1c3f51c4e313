"""What owners and reviewers can do with a share, apart from how the page shows it."""
