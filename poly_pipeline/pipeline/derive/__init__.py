"""Making the derived tables from their inputs. An update does work only for what has changed."""
