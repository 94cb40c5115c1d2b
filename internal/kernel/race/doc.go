// Package race tells the race detector what assembly touches, which it cannot see.
package race
