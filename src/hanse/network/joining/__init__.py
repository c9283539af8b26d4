"""A site's process. It only ever connects outward."""
