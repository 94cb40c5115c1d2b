// Package config fills in a job's settings from the environment, and checks them.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/bootstrap/launcher"
	"github.com/lbcomm/lbcomm/internal/core/schedule"
	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/settings"
)

// Config has the fields of engine.Config, which documents them and converts to it.
type Config struct {
	Rank, Size   int
	Launcher     string
	Addr         string
	Token        string
	Transport    string
	Backend      string
	GPUBackend   string
	HostID       string
	Iface        string
	Ports        string
	TLS          bool
	Timeout      time.Duration
	WarnAfter    time.Duration
	Reproducible bool
	Algorithm    string
	Trace        string
	Logger       *zap.Logger
}

// A variable ties an environment variable to a field of a Config.
type variable struct {
	name string
	fill func() error
	show func() string
}

func (cfg *Config) variables() []variable {
	return []variable{
		bind(&cfg.Launcher, "Launcher", jobenv.Launcher, "auto", settings.OneOf(launcher.Names()...)),
		bind(&cfg.Addr, "Addr", jobenv.Addr, "", checkedBy(settings.ParseAddr)),
		bind(&cfg.Token, "Token", jobenv.Token, "", settings.Text),
		bind(&cfg.Transport, "Transport", "LBCOMM_TRANSPORT", "auto", settings.OneOf("auto", "shm", "tcp")),
		bind(&cfg.Backend, "Backend", "LBCOMM_BACKEND", "builtin", settings.OneOf("builtin", "mpi")),
		bind(&cfg.GPUBackend, "GPUBackend", "LBCOMM_GPU_BACKEND", "builtin", settings.OneOf("builtin", "nccl")),
		bind(&cfg.HostID, "HostID", "LBCOMM_HOST_ID", "", settings.Text),
		bind(&cfg.Iface, "Iface", "LBCOMM_IFACE", "", settings.Text),
		bind(&cfg.Ports, "Ports", "LBCOMM_PORTS", "", checkedBy(settings.ParsePorts)),
		bind(&cfg.TLS, "TLS", "LBCOMM_TLS", false, settings.Bool),
		bind(&cfg.Timeout, "Timeout", "LBCOMM_TIMEOUT", 30*time.Minute, settings.Duration),
		bind(&cfg.WarnAfter, "WarnAfter", "LBCOMM_WARN_AFTER", time.Minute, settings.Duration),
		bind(&cfg.Reproducible, "Reproducible", "LBCOMM_REPRODUCIBLE", false, settings.Bool),
		bind(&cfg.Algorithm, "Algorithm", "LBCOMM_ALGORITHM", "auto", settings.OneOf(append([]string{"auto"}, schedule.Algorithms()...)...)),
		bind(&cfg.Trace, "Trace", jobenv.Trace, "", settings.Text),
		bind(&cfg.Logger, "Logger", "LBCOMM_LOG", stderrLogger(zap.WarnLevel), parseLogger),
	}
}

// bind makes the variable that fills a zero field. Text is parsed alike
// whether it comes from the field or from the environment.
func bind[T comparable](field *T, fieldName, name string, fallback T, parse func(string) (T, error)) variable {
	return variable{name: name, show: func() string { return show(*field) }, fill: func() error {
		var zero T
		source, text := name, os.Getenv(name)
		if *field != zero {
			typed, isText := any(*field).(string)
			if !isText {
				return nil
			}
			source, text = "Config."+fieldName, typed
		}
		var value T
		if strings.TrimSpace(text) != "" {
			var err error
			value, err = parse(text)
			if err != nil {
				return fmt.Errorf("%s is %q: %w", source, text, err)
			}
		}
		*field = cmp.Or(value, fallback)
		return nil
	}}
}

func show[T comparable](value T) string {
	if logger, ok := any(value).(*zap.Logger); ok {
		if logger.Level() == zapcore.InvalidLevel {
			return "off"
		}
		return logger.Level().String()
	}
	if limit, ok := any(value).(time.Duration); ok && limit < 0 {
		return "never"
	}
	return fmt.Sprint(value)
}

// checkedBy keeps a value as text, provided that it parses.
func checkedBy[T any](parse func(string) (T, error)) func(string) (string, error) {
	return func(text string) (string, error) {
		_, err := parse(text)
		return strings.TrimSpace(text), err
	}
}

func parseLogger(text string) (*zap.Logger, error) {
	word, err := settings.OneOf("debug", "info", "warn", "warning", "error", "off")(text)
	if err != nil || word == "off" {
		return zap.NewNop(), err
	}
	level, err := zapcore.ParseLevel(word)
	return stderrLogger(level), err
}

func stderrLogger(level zapcore.Level) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), level)).Named("lbcomm")
}

// Resolve returns cfg with its zero fields filled and its text normalised.
func (cfg Config) Resolve() (Config, error) {
	var errs []error
	if cfg.Size != 0 {
		if err := bootstrap.CheckPlace(cfg.Rank, cfg.Size); err != nil {
			errs = append(errs, fmt.Errorf("Config.Rank and Config.Size: %w", err))
		}
	}
	known := []string{jobenv.Rank, jobenv.Size, jobenv.LocalRank, jobenv.LocalSize, jobenv.ListenFD, jobenv.StatusFD}
	for _, v := range cfg.variables() {
		errs = append(errs, v.fill())
		known = append(known, v.name)
	}
	if err := errors.Join(errs...); err != nil {
		return Config{}, err
	}
	warnOfUnknownVariables(cfg.Logger, known)
	return cfg, nil
}

// reportedVariables holds the unknown names that this process has warned of.
var reportedVariables sync.Map

func warnOfUnknownVariables(log *zap.Logger, known []string) {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=") // the value may be a token
		if !strings.HasPrefix(strings.ToUpper(name), "LBCOMM_") || strings.HasPrefix(name, "LBCOMM_TEST_") || slices.Contains(known, name) {
			continue
		}
		if _, reported := reportedVariables.LoadOrStore(name, true); reported {
			continue
		}
		message := name + " is not a setting and has no effect"
		if nearest := settings.Nearest(name, known); nearest != "" {
			message += "; did you mean " + nearest + "?"
		}
		log.Warn(message)
	}
}

// BootstrapOptions returns what start-up needs of a resolved Config.
func (cfg Config) BootstrapOptions() bootstrap.Options {
	ports, _ := settings.ParsePorts(cfg.Ports) // Resolve has checked it; empty gives the zero range
	return bootstrap.Options{
		Rank: cfg.Rank, Size: cfg.Size, Launcher: cfg.Launcher, Addr: cfg.Addr, Token: cfg.Token,
		HostID: cfg.HostID, Iface: cfg.Iface, Ports: ports, TLS: cfg.TLS,
		WarnAfter: cfg.WarnAfter, Logger: cfg.Logger,
		Agreed: []bootstrap.Setting{
			{Name: "Transport (LBCOMM_TRANSPORT)", Value: cfg.Transport},
			{Name: "Backend (LBCOMM_BACKEND)", Value: cfg.Backend},
			{Name: "GPUBackend (LBCOMM_GPU_BACKEND)", Value: cfg.GPUBackend},
			{Name: "Reproducible (LBCOMM_REPRODUCIBLE)", Value: strconv.FormatBool(cfg.Reproducible)},
			{Name: "Algorithm (LBCOMM_ALGORITHM)", Value: cfg.Algorithm},
			{Name: "TLS (LBCOMM_TLS)", Value: strconv.FormatBool(cfg.TLS)},
			{Name: "whether Trace (LBCOMM_TRACE) is set", Value: strconv.FormatBool(cfg.Trace != "")},
		},
	}
}

// Setting is a variable and the value in force.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	Set   bool   `json:"set"` // in the environment
}

// Settings lists the variables of a resolved Config, with the token hidden.
func (cfg Config) Settings() (all []Setting) {
	for _, v := range cfg.variables() {
		s := Setting{Name: v.name, Value: v.show(), Set: strings.TrimSpace(os.Getenv(v.name)) != ""}
		if v.name == jobenv.Token && s.Set {
			s.Value = "(hidden)"
		}
		all = append(all, s)
	}
	return all
}
