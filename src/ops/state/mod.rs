//! Backing up, restoring and pruning the state topic.
