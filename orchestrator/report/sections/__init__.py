"""What a report says, as sentences and tables that any format can lay out."""
