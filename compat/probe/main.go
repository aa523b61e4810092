// Command probe prints what the tree that it was compiled in promises to its users.
// The compatibility tests compile it in the release and in today's tree, and compare
// what the two print. So it may use only what the release has.
//
//	probe names                  config keys, JSON fields and fixed words
//	probe eoibgw|eoibhost ARG... the settings that a command line gives
//	probe data                   data datagrams
//	probe control                the control datagrams of a scripted network
//	probe reencode               the lines of "probe control", as this tree's codec reads them
//
// A line of output is one fact, in the form "subject: value".
package main

import (
	"fmt"
	"log"
	"os"

	"eoib/gateway"
	"eoib/internal/admin"
	"eoib/vnic"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal("probe: name a command; go doc eoib/compat/probe lists them")
	}
	os.Args = os.Args[1:]
	switch command := os.Args[0]; command {
	case "names":
		printNames()
	case admin.GatewayRole:
		printSettings(command, gateway.DefaultConfig)
	case admin.HostRole:
		printSettings(command, vnic.DefaultConfig)
	case "data":
		printData()
	case "control":
		printControl()
	case "reencode":
		reencode(os.Stdin)
	default:
		log.Fatalf("probe: there is no command %q", command)
	}
}

func fact[T any](subject string, value T) { fmt.Printf("%s: %v\n", subject, value) }

func check(err error) {
	if err != nil {
		log.Fatal("probe: ", err)
	}
}
