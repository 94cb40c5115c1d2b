package config

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lbcomm/lbcomm/internal/settings"
)

// onlySettings leaves only the given settings in the test's environment.
func onlySettings(t *testing.T, env map[string]string) {
	for _, v := range new(Config).variables() {
		t.Setenv(v.name, env[v.name])
	}
}

func TestConfigDefaults(t *testing.T) {
	onlySettings(t, map[string]string{"LBCOMM_TRANSPORT": "  ", "LBCOMM_TIMEOUT": "0"})
	cfg, err := Config{}.Resolve()
	require.NoError(t, err)
	assert.Equal(t, zap.WarnLevel, cfg.Logger.Level())
	assert.Equal(t, Config{
		Launcher: "auto", Algorithm: "auto", Transport: "auto", Backend: "builtin", GPUBackend: "builtin",
		Timeout: 30 * time.Minute, WarnAfter: time.Minute, Logger: cfg.Logger,
	}, cfg)
}

func TestConfigFieldsBeatVariables(t *testing.T) {
	onlySettings(t, map[string]string{
		"LBCOMM_TRANSPORT": "shm", "LBCOMM_TIMEOUT": "nonsense", "LBCOMM_GPU_BACKEND": " NCCL", "LBCOMM_WARN_AFTER": "30",
		"LBCOMM_TLS": "Yes", "LBCOMM_PORTS": "50000 - 50100", "LBCOMM_TOKEN": "Secret\n", "LBCOMM_LOG": "Debug",
	})
	cfg, err := Config{Transport: " TCP ", Timeout: -1}.Resolve()
	require.NoError(t, err)
	assert.Equal(t, zap.DebugLevel, cfg.Logger.Level())
	assert.Equal(t, Config{
		Launcher: "auto", Algorithm: "auto", Transport: "tcp", Backend: "builtin", GPUBackend: "nccl", TLS: true, Ports: "50000 - 50100",
		Token: "Secret", Timeout: -1, WarnAfter: 30 * time.Second, Logger: cfg.Logger,
	}, cfg)
	assert.Equal(t, settings.Ports{First: 50000, Last: 50100}, cfg.BootstrapOptions().Ports)

	again, err := cfg.Resolve()
	require.NoError(t, err)
	assert.Equal(t, cfg, again)
}

func TestConfigErrorsNameEverySource(t *testing.T) {
	onlySettings(t, map[string]string{"LBCOMM_TIMEOUT": "soon", "LBCOMM_ADDR": "node1", "LBCOMM_LOG": "loud"})
	_, err := Config{Rank: 2, Size: 2, Transport: "udp"}.Resolve()
	for _, want := range []string{
		"Config.Rank and Config.Size: rank 2 is not among",
		`Config.Transport is "udp": want one of auto, shm, tcp`,
		`LBCOMM_TIMEOUT is "soon": want a duration`,
		`LBCOMM_ADDR is "node1": want HOST:PORT`,
		`LBCOMM_LOG is "loud"`,
	} {
		assert.ErrorContains(t, err, want)
	}
}

func TestConfigWarnsOnceOfAMisspeltVariable(t *testing.T) {
	reportedVariables.Delete("LBCOMM_TOKN")
	t.Setenv("LBCOMM_TOKN", "secret")
	t.Setenv("LBCOMM_TEST_TOKN", "1")
	core, logs := observer.New(zap.DebugLevel)
	for range 2 {
		_, err := Config{Logger: zap.New(core)}.Resolve()
		require.NoError(t, err)
	}
	warnings := logs.FilterMessageSnippet("TOKN").All()
	require.Len(t, warnings, 1)
	assert.Equal(t, "LBCOMM_TOKN is not a setting and has no effect; did you mean LBCOMM_TOKEN?", warnings[0].Message)
}

func TestConfigVariablesAreDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/settings.md")
	require.NoError(t, err)
	for _, v := range new(Config).variables() {
		assert.Contains(t, string(page), "| `"+v.name+"` |")
	}
}
