import django.db.models.deletion
import django.utils.timezone
import uuid
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('keywatch', '0002_console_and_production'),
        ('scans', '0002_console_and_production'),
    ]

    operations = [
        migrations.CreateModel(
            name='InstanceTrend',
            fields=[
                ('series', models.BinaryField(default=b'')),
                ('seen_at', models.DateTimeField(null=True)),
                ('bytes', models.BigIntegerField(default=0)),
                ('keys', models.BigIntegerField(default=0)),
                ('growth', models.FloatField(null=True)),
                ('instance', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='trend', serialize=False, to='scans.instance')),
            ],
            options={
                'abstract': False,
            },
        ),
        migrations.CreateModel(
            name='KeyTrend',
            fields=[
                ('series', models.BinaryField(default=b'')),
                ('finding', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='trend', serialize=False, to='scans.finding')),
            ],
            options={
                'abstract': False,
            },
        ),
        migrations.CreateModel(
            name='NodeTrend',
            fields=[
                ('series', models.BinaryField(default=b'')),
                ('node', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='trend', serialize=False, to='scans.watchednode')),
                ('read_until', models.DateTimeField(null=True)),
                ('full_at', models.DateTimeField(null=True)),
                ('limit', models.BigIntegerField(default=0)),
            ],
            options={
                'abstract': False,
            },
        ),
        migrations.CreateModel(
            name='Outlook',
            fields=[
                ('instance', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='outlook', serialize=False, to='scans.instance')),
                ('risk', models.PositiveSmallIntegerField(default=0)),
                ('level', models.PositiveSmallIntegerField(choices=[(0, 'Calm'), (1, 'Low'), (2, 'Medium'), (3, 'High'), (4, 'Critical')], default=0)),
                ('reasons', models.JSONField(default=list)),
                ('node', models.CharField(blank=True, max_length=300)),
                ('used_bytes', models.BigIntegerField(null=True)),
                ('max_bytes', models.BigIntegerField(null=True)),
                ('memory_share', models.FloatField(null=True)),
                ('is_cache', models.BooleanField(default=False)),
                ('full_at', models.DateTimeField(null=True)),
                ('full_node', models.CharField(blank=True, max_length=300)),
                ('bytes', models.BigIntegerField(null=True)),
                ('growth', models.FloatField(null=True)),
                ('sparkline', models.JSONField(default=list)),
                ('findings', models.BigIntegerField(default=0)),
                ('serious_findings', models.BigIntegerField(default=0)),
                ('last_scan_id', models.BigIntegerField(null=True)),
                ('scanned_at', models.DateTimeField(null=True)),
                ('scan_failed', models.BooleanField(default=False)),
                ('scan_overdue', models.BooleanField(default=False)),
                ('scan_problem', models.TextField(blank=True)),
                ('counted_for', models.BigIntegerField(null=True)),
            ],
            options={
                'verbose_name_plural': 'risk ranking',
                'ordering': ['-risk', 'instance_id'],
            },
        ),
        migrations.CreateModel(
            name='Bookmark',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('instance_id', models.BigIntegerField()),
                ('is_hot', models.BooleanField(default=False)),
                ('through', models.DateTimeField()),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('instance_id', 'is_hot'), name='one_bookmark')],
            },
        ),
        migrations.CreateModel(
            name='Destination',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(max_length=100)),
                ('channel', models.CharField(max_length=20)),
                ('sealed', models.BinaryField()),
                ('hint', models.TextField()),
                ('topics', models.JSONField(default=list)),
                ('least_severity', models.PositiveSmallIntegerField(choices=[(1, 'Low'), (2, 'Medium'), (3, 'High'), (4, 'Critical')], default=2)),
                ('enabled', models.BooleanField(default=True)),
                ('listening_since', models.DateTimeField(default=django.utils.timezone.now)),
                ('next_digest_at', models.DateTimeField(null=True)),
                ('tried_at', models.DateTimeField(null=True)),
                ('problem', models.TextField(blank=True)),
                ('team', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.CASCADE, related_name='destinations', to='keywatch.team')),
            ],
            options={
                'verbose_name': 'alert destination',
                'ordering': ['name', 'id'],
            },
        ),
        migrations.CreateModel(
            name='SearchIndex',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('newest', models.BigIntegerField(db_index=True)),
                ('names', models.TextField()),
                ('finding_ids', models.JSONField()),
                ('size', models.PositiveIntegerField(default=0)),
                ('instance', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='+', to='scans.instance')),
            ],
        ),
        migrations.CreateModel(
            name='Told',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('topic', models.CharField(max_length=20)),
                ('subject_id', models.BigIntegerField()),
                ('version', models.CharField(blank=True, max_length=100)),
                ('level', models.PositiveSmallIntegerField(default=0)),
                ('over_at', models.DateTimeField(null=True)),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('topic', 'subject_id'), name='told_once')],
            },
        ),
        migrations.CreateModel(
            name='Delivery',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('message_id', models.UUIDField(default=uuid.uuid4)),
                ('topic', models.CharField(choices=[('findings', 'New or worse findings'), ('memory', 'Memory running out'), ('scans', 'Failed or overdue scans'), ('approvals', 'Approvals wanted'), ('results', 'Remediation results'), ('digest', 'Weekly digest'), ('test', 'Test')], max_length=20)),
                ('severity', models.PositiveSmallIntegerField(choices=[(1, 'Low'), (2, 'Medium'), (3, 'High'), (4, 'Critical')])),
                ('subject', models.TextField()),
                ('format', models.PositiveSmallIntegerField(default=1)),
                ('events', models.JSONField(default=list)),
                ('event_count', models.PositiveIntegerField(default=0)),
                ('state', models.CharField(choices=[('waiting', 'Waiting'), ('sent', 'Sent'), ('failed', 'Failed')], default='waiting', max_length=20)),
                ('attempts', models.PositiveSmallIntegerField(default=0)),
                ('problem', models.TextField(blank=True)),
                ('created_at', models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ('next_attempt_at', models.DateTimeField(null=True)),
                ('finished_at', models.DateTimeField(null=True)),
                ('destination', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='deliveries', to='console.destination')),
            ],
            options={
                'verbose_name_plural': 'deliveries',
                'ordering': ['-id'],
                'indexes': [models.Index(fields=['destination', '-id'], name='console_del_destina_cb6516_idx')],
            },
        ),
        migrations.CreateModel(
            name='KeyForecast',
            fields=[
                ('finding', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='forecast', serialize=False, to='scans.finding')),
                ('growth', models.FloatField(null=True)),
                ('value', models.BigIntegerField(default=0)),
                ('limit', models.BigIntegerField(default=0)),
                ('unit', models.CharField(blank=True, max_length=20)),
                ('measure', models.CharField(blank=True, max_length=10)),
                ('crosses_at', models.DateTimeField(null=True)),
                ('rank', models.FloatField(null=True)),
                ('instance', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='+', to='scans.instance')),
            ],
            options={
                'verbose_name_plural': 'near a threshold',
                'indexes': [models.Index(fields=['rank', 'finding', 'instance'], name='nearest_keys'), models.Index(condition=models.Q(('growth__gt', 0)), fields=['-growth'], name='growing_keys')],
            },
        ),
        migrations.CreateModel(
            name='Pattern',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('pattern', models.TextField()),
                ('digest', models.CharField(db_index=True, max_length=64)),
                ('name', models.CharField(blank=True, max_length=100)),
                ('owner', models.CharField(blank=True, max_length=100, verbose_name='owning team')),
                ('instances', models.PositiveIntegerField(default=0)),
                ('keys', models.BigIntegerField(default=0)),
                ('bytes', models.BigIntegerField(default=0)),
                ('growth', models.FloatField(default=0)),
                ('team', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to='keywatch.team')),
            ],
            options={
                'ordering': ['-bytes', 'id'],
                'indexes': [models.Index(fields=['-bytes', 'id'], name='console_pat_bytes_023030_idx')],
                'constraints': [models.UniqueConstraint(fields=('team', 'digest'), name='one_pattern_per_team')],
            },
        ),
        migrations.CreateModel(
            name='PatternTrend',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('series', models.BinaryField(default=b'')),
                ('seen_at', models.DateTimeField(null=True)),
                ('bytes', models.BigIntegerField(default=0)),
                ('keys', models.BigIntegerField(default=0)),
                ('growth', models.FloatField(null=True)),
                ('pattern', models.TextField()),
                ('digest', models.CharField(db_index=True, max_length=64)),
                ('type', models.CharField(blank=True, max_length=40)),
                ('no_ttl_share', models.FloatField(null=True)),
                ('instance', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='pattern_trends', to='scans.instance')),
            ],
            options={
                'indexes': [models.Index(condition=models.Q(('growth__gt', 0)), fields=['-growth'], name='growing_patterns')],
                'constraints': [models.UniqueConstraint(fields=('instance', 'digest'), name='one_trend_per_pattern')],
            },
        ),
    ]
