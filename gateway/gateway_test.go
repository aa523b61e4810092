package gateway

import (
	"context"
	"testing"
	"testing/synctest"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest"

	"eoib/internal/ethport"
)

func TestClosingReloadEndsOnlyTheReloading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		reloads, config := make(chan Config), DefaultConfig()
		close(reloads)
		config.Reload = reloads
		config.Log = zaptest.NewLogger(t).WithOptions(zap.Hooks(func(zapcore.Entry) error {
			t.Error("the closed channel was taken for a reload")
			stop()
			return nil
		}))
		ended := false
		go func() {
			(&daemon{config: config, uplink: ethport.None(1), exit: func() {}}).watch(context.Background(), ctx)
			ended = true
		}()
		synctest.Wait()
		if ended {
			t.Error("the daemon ended")
		}
	})
}
