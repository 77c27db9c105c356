"""OAuth clients and the grants that users gave them."""
