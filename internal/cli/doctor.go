package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"eoib/ib"
	"eoib/internal/display"
	"eoib/internal/doctor"
	"eoib/settings"
)

type doctorCommand struct {
	Fabric   settings.Fabric `placeholder:"PORT" help:"Port to check, as DEVICE[:PORT], such as mlx5_0:1, or sim:DIR. Default: the only active port."`
	PKey     ib.PKey         `name:"pkey" default:"0xffff" placeholder:"HEX" help:"InfiniBand partition key (P_Key) to check. Default: 0xffff."`
	GIDIndex *uint8          `name:"gid-index" placeholder:"N" help:"Which of the port's addresses (GIDs) to check. Default: the one that run would use."`
	JSON     bool            `name:"json" help:"Print JSON, with every check."`
}

func (c *doctorCommand) Run(ctx context.Context, t *terminal) error {
	checks := doctor.Run(ctx, doctor.Options{Fabric: c.Fabric, PKey: c.PKey, GIDIndex: c.GIDIndex})
	if err := c.print(t, checks); err != nil {
		return err
	}
	made := slices.DeleteFunc(checks, func(c doctor.Check) bool { return c.Skipped })
	total := len(made)
	if failed := slices.DeleteFunc(made, func(c doctor.Check) bool { return c.OK }); len(failed) > 0 {
		return fmt.Errorf("%d of %d checks failed; begin with %s", len(failed), total, failed[0].Name)
	}
	return nil
}

func (c *doctorCommand) print(t *terminal, checks []doctor.Check) error {
	if c.JSON {
		return printJSON(t, checks)
	}
	var rows [][]string
	var skipped []string
	for _, check := range checks {
		switch {
		case check.Skipped:
			skipped = append(skipped, check.Name)
		case check.OK:
			rows = append(rows, []string{"ok", check.Name, check.Detail})
		default:
			rows = append(rows, []string{"FAIL", check.Name, check.Detail})
		}
	}
	lines := display.Columns(rows)
	if len(skipped) > 0 {
		lines = append(lines, "", "Cannot be checked until that is fixed: "+strings.Join(skipped, ", "))
	}
	return t.println(lines...)
}
