package gateway_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"eoib/gateway"
	"eoib/ib"
)

// This bridges the one active InfiniBand port to eth0 until the process is interrupted.
// It needs an adapter and the capabilities of eoibgw.
func ExampleRun() {
	config := gateway.DefaultConfig()
	config.Uplink = "eth0"
	config.Allow = []gateway.Allow{{Port: gateway.Port{GUID: ib.GUID(0x0002c9030020abcd)}}}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := gateway.Run(ctx, config); err != nil {
		log.Print(err)
	}
}

func ExampleConfig_Check() {
	config := gateway.DefaultConfig()
	config.Name, config.Uplink = "gw1", "eth0"
	fmt.Println(config.Check())

	config.FabricMTU = 1500
	fmt.Println(config.Check())
	// Output:
	// <nil>
	// fabric-mtu: 1500 is not 1024, 2048 or 4096
}
