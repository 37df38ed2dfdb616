"""The measures. Each checks that the work was really done before it reports a figure."""
