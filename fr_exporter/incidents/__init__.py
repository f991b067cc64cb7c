"""Opens, holds, closes and stores incidents; says when one is due to page; notifies and acts."""
