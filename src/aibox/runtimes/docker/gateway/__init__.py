"""The host's side of the gateways. guest/gateway is what runs in them."""
