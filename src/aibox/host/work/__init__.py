"""The real folder's side of a workspace: the snapshot on the way out, and the work on its way back."""
