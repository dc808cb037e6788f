"""Tables and HTML fragments that every page shares."""
