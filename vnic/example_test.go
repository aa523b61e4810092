package vnic_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"eoib/vnic"
)

// This makes two vNICs on the one active InfiniBand port, and serves them until the
// process is interrupted. It needs an adapter and the capabilities of eoibhost.
func ExampleRun() {
	config := vnic.DefaultConfig()
	config.VNICs = []vnic.Spec{{Name: "eoib0"}, {Name: "storage0"}}
	config.KeyFile = "/etc/eoib/key"

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := vnic.Run(ctx, config); err != nil {
		log.Print(err)
	}
}

func ExampleConfig_Check() {
	config := vnic.DefaultConfig()
	config.Hostname = "node1"
	fmt.Println(config.Check())

	config.VNICs = append(config.VNICs, vnic.Spec{Name: "eoib0"})
	fmt.Println(config.Check())
	// Output:
	// <nil>
	// name: eoib0 clashes with an earlier vNIC of that name
}
