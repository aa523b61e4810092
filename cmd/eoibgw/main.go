// Eoibgw is the gateway between an Ethernet LAN and hosts on an InfiniBand fabric.
package main

import (
	"context"

	"eoib/gateway"
	"eoib/internal/admin"
	"eoib/internal/cli"
)

func main() {
	cli.Main(cli.Role[gateway.Config]{
		Name:    admin.GatewayRole,
		Default: gateway.DefaultConfig,
		Run: func(ctx context.Context, config gateway.Config, reload <-chan gateway.Config) error {
			config.Reload = reload
			return gateway.Run(ctx, config)
		},
	})
}
