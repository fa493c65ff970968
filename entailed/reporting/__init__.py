"""Tables and the HTML report, from stored records alone."""
